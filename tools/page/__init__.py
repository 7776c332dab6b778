"""`--html`: one self-contained page that shows what each pass did, the graph, and its memory."""
