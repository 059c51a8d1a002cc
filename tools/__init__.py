"""The commands, one thin module each. Installed as `gpufs.tools`."""
