# The settings of compose.yaml's gateway. An edit takes effect without a restart.
data_dir: /data/rienda
auth: keys
stores:
  state: redis://redis:6379
  state_password_env: STORES_PASSWORD
  receipts: clickhouse://rienda@clickhouse:8123/rienda
  receipts_password_env: STORES_PASSWORD
  vectors: qdrant://qdrant:6333
