-- `request` names what a client waits for, so that its retry finds the same rows. `body` is encrypted.
create table approvals (
    id text primary key,
    request text,
    state text not null,
    expires real not null,
    waiter text not null,
    call text not null,  -- the key and the tool, hashed
    body blob not null
);
create index approvals_by_request on approvals (request);
create index approvals_by_call on approvals (call);

-- A model's answer, kept back until its calls are approved. Encrypted.
create table held_answers (request text primary key, body blob not null);

-- The number of the last journal whose entries are in the tables.
create table journal (moved integer not null);
insert into journal values (0);

-- Side effects in flight. Each becomes unknown if `process` dies. Here and below, `body` is encrypted.
create table effects (effect text primary key, process text not null, body blob not null) without rowid;

create table unknowns (effect text primary key, id text not null unique, expires real not null, body blob not null);
