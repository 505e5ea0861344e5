-- `id` is the start of `key`, and names the question's vector. Entries of one `family` have the same answer.
create table cache_entries (
    id integer primary key,
    key blob not null,
    model text not null,
    owner text not null,
    user text not null,
    created real not null,
    used real not null,
    size integer not null,
    family integer not null,
    question text not null,
    wording integer not null,
    vector blob not null,
    cost integer not null,
    answer_id text not null,
    answer blob not null
);
create index cache_entries_by_age on cache_entries (created);
create index cache_entries_by_use on cache_entries (used);
create index cache_entries_by_wording on cache_entries (wording, created);
create index cache_entries_by_family on cache_entries (family);

create table cache_size (entries integer not null, bytes integer not null);
insert into cache_size values (0, 0);
create trigger cache_grows after insert on cache_entries begin
    update cache_size set entries = entries + 1, bytes = bytes + new.size;
end;
create trigger cache_shrinks after delete on cache_entries begin
    update cache_size set entries = entries - 1, bytes = bytes - old.size;
end;

-- A request that some process is sending now. It renews `until` for as long as it lives.
create table cache_flights (key blob primary key, until real not null) without rowid;

create table cache_counts (model text, figure text, count integer not null, primary key (model, figure)) without rowid;

-- What a near question looked like, and whether it proved to have the same answer.
create table cache_lessons (seq integer primary key autoincrement, audience text not null, body blob not null);
create index cache_lessons_by_audience on cache_lessons (audience, seq);

create table routed_runs (
    run text,
    route text,
    strong integer not null,
    at real not null,
    primary key (run, route)
) without rowid;
create index routed_runs_by_age on routed_runs (at);
