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

-- Tool calls in flight. `effect` is empty for one without side effects; `pending` is booked if `process` dies.
create table tool_calls (
    process text,
    id text,  -- of its first receipt
    effect text,
    body blob,
    pending blob,
    primary key (process, id)
) without rowid;

-- Calls that `process` has counted ahead in the runs of `chain`. Those that it has made are in its journal.
create table credits (process text primary key, tool text not null, chain blob not null, calls integer not null) without rowid;

create table unknowns (effect text primary key, id text not null unique, expires real not null, body blob not null);
