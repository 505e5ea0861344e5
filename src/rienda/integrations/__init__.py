"""Agent frameworks' tools under Rienda's contracts. Each module needs its own framework."""
