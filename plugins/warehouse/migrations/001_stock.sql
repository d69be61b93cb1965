create table stock (
    item text primary key,
    free bigint not null
);
insert into stock values ('rope', 40), ('anchor', 3), ('fender', 2);
