from lazyhlo.tools.lit_support import configure_lit

configure_lit(config)  # noqa: F821
