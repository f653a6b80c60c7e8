"""The command `cooplab fleet`: from logs of real machines to their estimates and next inputs."""
