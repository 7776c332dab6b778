"""Settles an op's conditions on values, such as an index being in range, before the op returns.

The error then comes at the user's line and in the user's thread, and nothing is ever made from a failed op. Most
conditions are about data that the host uploaded, and are proved from the ops that lead to them, with no execution:

    conditions.py  `settle`, which every op with a condition calls
    evaluation.py  walks back from a condition through the pending ops, as far as their rules ask
    bounds.py      the rules for the least and the greatest element, which prove most indices
    values.py      the rules for the elements themselves, in NumPy, for the likes of labels that may be -100

Any other condition is computed on the device, which splits the step in two.
"""
