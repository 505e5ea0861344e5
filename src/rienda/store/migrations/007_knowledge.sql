create table weak_queries (
    day integer not null,
    department text not null,
    query text not null,
    best_score real not null,
    count integer not null,
    last_asked real not null,
    unique (day, department, query)
);
