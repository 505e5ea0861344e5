-- Each evaluation case's history. It holds none of a case's text.
create table eval_cases (suite text, id text, last_run real not null, body text not null, primary key (suite, id)) without rowid;

-- One live call and its copy. `texts` are masked, and kept only until a judge has scored them.
create table shadow_pairs (seq integer primary key autoincrement, at real not null, trial text not null, body text not null, texts blob);
create index shadow_pairs_by_trial on shadow_pairs (trial, seq);

-- Sampled calls that were not copied, by day and cause.
create table shadow_skips (
    trial text,
    day integer,
    cause text,
    count integer not null,
    primary key (trial, day, cause)
) without rowid;
