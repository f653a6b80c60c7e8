"""Makes the picture on the manual's first page from the demo's results.

Run: cooplab demo && python benchmarks/demo_picture.py
"""

import io

import numpy as np
import xarray as xr
from matplotlib.image import imread, imsave

from cooplab.reporting import figures

td, fleet = (xr.load_dataset(f"results/demo/{name}.nc") for name in ("results", "fleet"))
panels = []
for figure in (figures.plot(td), figures.pooling_gain(fleet, "independent")):
    figure.set_size_inches(5.6, 4.2)
    figure.get_layout_engine().set(w_pad=0.15)
    figure.savefig(image := io.BytesIO(), dpi=130)
    panels.append(imread(io.BytesIO(image.getvalue())))
imsave("docs/images/demo.png", np.hstack(panels))
