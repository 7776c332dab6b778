"""The device's tensors: storages, views, copies and random state."""
