"""Reading StableHLO, bytecode and HLO into the lazy dialect."""
