"""What outlives a process: the ledger, receipts and keys, in one SQLite file that processes share."""
