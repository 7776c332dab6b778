"""The state that a jitted function reaches besides its arguments, and a quick test of whether it has changed.

`walk` finds that state, guided by what the code `mentions`. `survey` decides what a trace depends on, and `guards`
checks it at each call.
"""
