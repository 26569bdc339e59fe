"""Hydra config groups. A package so that it ships in the wheel as `dcapm.conf`."""
