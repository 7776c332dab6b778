"""`lazyhlo-check`: testing and timing an installation on its hardware. `checks.py` lists what is tried."""
