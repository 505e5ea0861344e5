"""Receipts on ClickHouse. Each data folder ships its own, and every replica reads them all."""
