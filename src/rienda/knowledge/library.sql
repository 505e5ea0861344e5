create table documents (
    id integer primary key,
    source text not null unique,
    digest text not null,
    department text not null,
    level integer not null,
    passages integer not null,
    terms integer not null
);
create index sizes on documents (department, level, passages, terms);

-- Each file or folder that was added by name, and the label that it was given.
create table places (path text primary key, department text not null, level integer not null) without rowid;

-- An id is never used again, so an index that is behind can't point at another passage.
create table passages (
    id integer primary key autoincrement,
    document integer not null references documents on delete cascade,
    digest blob not null,
    location text not null,
    windows integer not null default 0,  -- how many vectors it has; 0 until it is embedded
    terms blob not null,
    text text not null,
    vectors blob,
    unique (document, digest)
);
create index unembedded on passages (id) where windows = 0;

-- Passages whose entries in the keyword index and the vector store are out of date.
create table chores (seq integer primary key autoincrement, passage integer not null unique, windows integer not null);

create trigger embedded after update of vectors on passages when new.windows > 0 begin
    replace into chores (passage, windows) values (new.id, new.windows);
end;
create trigger removed after delete on passages when old.windows > 0 begin
    delete from chores where passage = old.id;
    insert into chores (passage, windows) values (old.id, old.windows);
end;
create trigger relabelled after update on documents
when (old.department, old.level) != (new.department, new.level) begin
    replace into chores (passage, windows) select id, windows from passages where document = new.id and windows > 0;
end;

-- The collection that the vectors were made for, and the kind of store that holds it. One row at most.
create table home (collection text not null, store text not null);
