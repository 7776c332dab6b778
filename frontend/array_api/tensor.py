"""`LazyTensor`, complete. Code outside this package imports it from here.

Its operators and methods are the array functions, which themselves need the class. So they are added to it afterwards.
"""

from lazyhlo.frontend.array_api import methods, numpy_protocol, operators
from lazyhlo.frontend.array_api.bare_tensor import LazyTensor
from lazyhlo.frontend.checkpoints import teach_libraries

__all__ = ["LazyTensor"]

# A pickle names this module, so that loading one gives the complete class.
LazyTensor.__module__ = __name__
for _name, _member in (operators.MEMBERS | methods.MEMBERS | numpy_protocol.MEMBERS).items():
    setattr(LazyTensor, _name, _member)
teach_libraries(LazyTensor)
