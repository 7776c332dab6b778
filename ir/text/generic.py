"""Reading the dialect in xDSL's generic form, as `xdsl-opt --print-op-generic` prints it."""

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError, VerifyException

from lazyhlo.ir.dialect import lazy_dialect
from lazyhlo.ir.errors import Error, Position
from lazyhlo.ir.module import Module, copy_module, walk
from lazyhlo.ir.text.cursor import Cursor
from lazyhlo.ir.verifier import check_structure, verify


def parse_generic(text: str, file: str, first_line: int = 1) -> Module:
    """Parse and verify a program with xDSL's parser."""
    context = Context()
    context.load_dialect(Builtin)
    context.load_dialect(lazy_dialect())
    parser, cursor = Parser(context, text, file), Cursor(text, file, first_line=first_line)
    try:
        module = parser.parse_module()
    except ParseError as error:
        raise Error(error.msg, cursor.position(error.span.start)) from None
    except (Error, VerifyException, RecursionError) as error:
        raise Error(str(error), cursor.position(parser.pos)) from None
    try:
        for op in walk(module):
            check_structure(op)
        verify(module)
    except Error as error:
        error.position = error.position or Position(file, first_line, 1)
        raise
    return copy_module(module)
