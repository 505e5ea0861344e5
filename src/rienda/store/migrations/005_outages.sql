create table tickets (
    id integer primary key autoincrement,
    model text not null,
    provider text not null,
    reason text not null,
    count integer not null,
    opened real not null,
    last_seen real not null,
    closed real
);
create index open_tickets on tickets (provider) where closed is null;

-- `due` is null once an alert needs no more attempts. Its row stays until `quiet_until`, so that it isn't sent twice.
create table outbox (
    seq integer primary key autoincrement,
    cause text not null unique,
    body blob not null,
    at real not null,
    quiet_until real not null,
    attempts integer not null default 0,
    due real
);
create index outbox_by_due on outbox (due) where due is not null;
