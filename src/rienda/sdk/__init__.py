"""The Python SDK: the gateway's own engine, in the agent's process. `rienda` exports its names."""
