"""From a fleet's logs to each machine's next input. Importing this loads nothing heavy, so `--help` is instant."""

from cooplab.fleet.plant_file import plant_from_table

__all__ = ["plant_from_table"]
