"""The device's tensors: storages, strides, dtypes and random state."""
