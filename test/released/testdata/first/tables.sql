-- The application's tables, after the writes whose rows wait in the outbox of feed.sql.
create table skus (id bigint primary key, name text, price numeric(8,2), added timestamptz default '2024-02-29 12:30:00.000001Z');
insert into skus values (1, 'kettle', 17.50), (3, 'mug', 4.25), (4, 'teapot', 31.00), (404, 'saucer', 2.00);

create table stock (depot text, sku bigint, units int) partition by list (depot);
create table stock_rest partition of stock default;
insert into stock values ('eu/north', 1, 6);

create table banners (text text);
