-- Sums of receipts, so that no page or report has to read the receipts themselves.
create table rollup_cursor (seq integer not null);
insert into rollup_cursor values (0);

create table rollups (
    dimension text,
    span integer,  -- the bucket's length in seconds
    bucket integer,  -- its start
    name text,
    calls integer not null,
    attempts integer not null,
    errors integer not null,
    server_errors integer not null,
    input_tokens integer not null,
    cached_tokens integer not null,
    output_tokens integer not null,
    cost integer not null,
    estimated_cost integer not null,
    cache_hits integer not null,
    count integer not null,
    saved_by_cache integer not null,
    saved_by_router integer not null,
    saved_by_stops integer not null,
    primary key (dimension, span, bucket, name)
) without rowid;

-- The names that have a row of their own on a day, or (day 0) a label of their own in the metrics.
create table rollup_names (day integer, dimension text, name text, primary key (day, dimension, name)) without rowid;

create table counters (metric text, labels text, value integer not null, primary key (metric, labels)) without rowid;

-- A stopped run may be refused many times, and is counted once.
create table counted_stops (
    day integer,
    run text,
    reason text,
    primary key (day, run, reason)
) without rowid;

-- `runs` has a bit for each run of the block that has the word.
create table run_words (word text, block integer, runs integer not null, at integer not null, primary key (word, block)) without rowid;
create index runs_with_stop on runs (seq) where instr(body, '"stop":{');

create table contents (seq integer primary key, receipt text not null unique, at real not null, total integer not null, body blob not null);

create table traces (run text primary key, at real not null, trace blob not null, parent blob not null, sampled integer not null, ended integer not null) without rowid;

create table dashboard_passes (hash text primary key, kind text not null, key text not null, expires real not null) without rowid;

create table samples (day integer, lot real, body blob not null, primary key (day, lot));
