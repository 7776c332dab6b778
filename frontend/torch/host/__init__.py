"""What the device registers with PyTorch and its libraries, or patches in them."""
