-- A body is the JSON of the record in rienda.core. Only what is searched has a column of its own.
create table runs (
    seq integer primary key,
    id text not null,
    owner text not null,
    parent text not null,
    body text not null,
    unique (id, owner)
);
create index runs_by_parent on runs (parent, owner) where parent != '';

create table days (
    owner text,
    number integer,
    spent integer not null,
    held integer not null,
    primary key (owner, number)
) without rowid;

-- `pending` is what gets booked if `process` dies.
create table holds (id text primary key, process text not null, amount integer not null, pending blob not null) without rowid;

create table switches (signal integer not null, all_stopped_at real);
insert into switches values (0, null);

create table receipts (
    seq integer primary key autoincrement,  -- never used again, so that readers can follow it
    at real not null,
    run_id text not null,
    owner text not null,
    body text not null
);
create index receipts_by_run on receipts (run_id);

create table checkpoints (seq integer primary key, at real not null, anchors blob not null, body blob not null);
create table anchors (anchor integer, checkpoint integer, primary key (anchor, checkpoint)) without rowid;

create table keys (name text primary key, hash text not null unique, body text not null);
