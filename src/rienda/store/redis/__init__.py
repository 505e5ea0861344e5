"""The state that replicas share, on Redis. Nothing here is imported unless `stores.state` is set."""
