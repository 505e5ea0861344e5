-- One row for each key that has a limit a minute: what it had used at that time.
create table rates (owner text primary key, at real not null, requests real not null, tokens real not null) without rowid;
