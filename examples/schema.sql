-- The tables that the examples read. Load it into an empty database.
create table scores (game_id int not null, player text not null, points int not null);
create index on scores (game_id);
insert into scores select 1 + n % 3, 'player-' || n % 20, n from generate_series(1, 300) n;

create table posts (id bigint primary key, region text not null, lang text not null, title text not null);
insert into posts select n, 'eu', (array['de', 'en'])[1 + n % 2], 'Post ' || n from generate_series(1, 50) n;
