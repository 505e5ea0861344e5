-- With `stores.receipts`, the table `receipts` is also a spool. See rienda.store.clickhouse.shipper.
create table spool (
    name text not null,  -- under which ClickHouse knows this folder's receipts
    place text not null,  -- the host and path at which it took that name
    shipped integer not null,  -- the last receipt that ClickHouse has, under any name
    confirmed integer not null,  -- the last that it has under this name
    offered integer not null  -- the last that it may have
);
insert into spool values ('', '', 0, 0, 0);

-- Outcomes that were learnt late, until ClickHouse has them.
create table amendments (seq integer primary key autoincrement, at real not null, run_id text not null, receipt text not null, patch text not null);
create index amendments_by_receipt on amendments (receipt);

-- How far the rollups have followed ClickHouse. Empty while they follow the table `receipts`.
create table shared_cursor (body text not null);
insert into shared_cursor values ('');
