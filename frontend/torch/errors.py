"""The device's errors. Each is also of the class that PyTorch or Python raises for the same fault."""

from lazyhlo.ir.errors import Error


class MissingTorchError(Error, ModuleNotFoundError):
    pass


class DeviceError(Error, RuntimeError):
    pass


class CheckError(DeviceError):
    """An op cannot take the values that it was given."""


class DeviceIndexError(CheckError, IndexError):
    pass
