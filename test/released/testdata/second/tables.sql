-- The application's tables, as they were when the keys of redis.json were loaded.
create table categories (id bigint primary key, name text);
insert into categories values (1, 'Kitchen'), (2, 'Garden');
create table products (id bigint primary key, name text, price numeric(8,2), category_id bigint);
create index on products (category_id);
insert into products values (1, 'kettle', 19.99, 1), (2, 'mug', 4.25, 1), (3, 'teapot', 31.00, 1),
	(4, 'spade', 12.00, 2), (5, 'rake', 9.00, 2), (6, 'pan', 25.00, 1), (7, 'whisk', 3.00, 1);
create table ratings (product_id bigint primary key, stars int);

create table stock (depot text, sku bigint, units int) partition by list (depot);
create table stock_rest partition of stock default;
insert into stock values ('eu/north', 1, 7), ('eu/north', 2, 8), ('west', 1, 9), ('west', 3, 1);

create table games (id bigint primary key, name text);
insert into games values (1, 'chess'), (12, 'go');
create table days (day date primary key, theme text);
insert into days values ('2027-01-30', 'blitz'), ('2027-01-31', 'rapid');
create table regions (name text primary key, title text);
insert into regions values ('eu/north', 'North'), ('west', 'West');
create table scores (game_id bigint, day date, points int);

create table mottos (text text);
insert into mottos values ('Stay warm');
create table banners (text text);
insert into banners values ('Sale');
create table tags (id bigint primary key, name text);
insert into tags values (1, 'new');
create table visits (id bigint primary key, total int);
insert into visits values (0, 1);
create table notes (id bigint primary key, text text);
insert into notes values (1, 'draft');
