-- A receipt may arrive more than once: after a lost reply, from two replicas, or amended. The highest version stays.
create table if not exists $db.rienda_receipts (
    at_us Int64 codec(Delta, ZSTD),
    id String,
    run_id String,
    key LowCardinality(String),
    seq UInt64,
    version UInt32,
    expires DateTime('UTC'),
    body String codec(ZSTD),
    at DateTime64(6, 'UTC') materialized fromUnixTimestamp64Micro(at_us, 'UTC'),
    kind LowCardinality(String) materialized JSONExtractString(body, 'kind'),
    status LowCardinality(String) materialized JSONExtractString(body, 'status'),
    department LowCardinality(String) materialized JSONExtractString(body, 'department'),
    model LowCardinality(String) materialized JSONExtractString(body, 'model'),
    tool LowCardinality(String) materialized JSONExtractString(body, 'tool'),
    cost_nano Int64 materialized JSONExtractInt(body, 'cost'),
    input_tokens Int64 materialized JSONExtractInt(body, 'input_tokens'),
    output_tokens Int64 materialized JSONExtractInt(body, 'output_tokens'),
    duration_ms Float64 materialized JSONExtractFloat(body, 'duration_ms'),
    index by_run run_id type bloom_filter(0.001) granularity 1
)
engine = ReplacingMergeTree(version)
partition by toYYYYMM(at)
order by (at_us, id)
ttl expires
settings index_granularity = 2048, fsync_after_insert = 1, fsync_part_directory = 1;

-- Which receipts each spool has shipped, in its order. A batch has one `expires`, so it lands whole or not at all.
create table if not exists $db.rienda_arrivals (
    spool LowCardinality(String),
    seq UInt64 codec(Delta, ZSTD),
    at_us Int64 codec(Delta, ZSTD),
    id String codec(ZSTD),
    expires DateTime('UTC'),
    index by_time at_us type minmax granularity 1,
    projection heads (select spool, max(seq) group by spool)
)
engine = MergeTree
partition by toDate(expires)
order by (spool, seq)
ttl expires
settings ttl_only_drop_parts = 1, fsync_after_insert = 1, fsync_part_directory = 1
