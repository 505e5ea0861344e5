"""The guards that bound a run: whose call it is, its money, its loops, its context and its way out."""
