-- The tables that the examples read. Load it into an empty database.
create table categories (id int primary key, name text not null);
create table products (id bigint primary key, category_id int not null references categories, name text not null, price numeric not null);
create table reviews (id bigserial primary key, product_id bigint not null references products, stars int not null);
create index on products (category_id);
create index on reviews (product_id);
insert into categories values (1, 'Kitchen'), (2, 'Garden');
insert into products select n, 1 + n % 2, 'Product ' || n, n + 0.50 from generate_series(1, 100) n;
insert into reviews (product_id, stars) select 1 + n % 100, 1 + n % 7 % 5 from generate_series(1, 300) n;

create table players (id bigint primary key, name text not null);
create table scores (game int not null, day date not null, player bigint not null references players, points int not null);
create index on scores (game, day, player); -- finds one player's scores on a board
create index on scores (player); -- finds the boards of a player who is renamed
insert into players select n, 'player-' || n from generate_series(1, 20) n;
insert into scores select 1 + n % 3, '2027-01-31', 1 + n % 20, n from generate_series(1, 300) n;

create table posts (id bigint primary key, author_id int not null, region text not null, lang text not null, title text not null);
create table follows (user_id int, author_id int, primary key (user_id, author_id));
create table likes (post_id bigint references posts, user_id int, primary key (post_id, user_id));
create index on posts (region, lang, id);
create index on posts (author_id, id);
create index on follows (author_id);
insert into posts select n, 1 + n % 5, 'eu', (array['de', 'en'])[1 + n % 2], 'Post ' || n from generate_series(1, 50) n;
insert into follows values (7, 2), (7, 3);
