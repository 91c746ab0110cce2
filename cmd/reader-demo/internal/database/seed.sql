create table everwarm_demo.categories (
	id int primary key,
	name text not null
);
insert into everwarm_demo.categories
select id, name
from unnest(array['Lighting', 'Dice', 'Keyboards', 'Mats', 'Boards', 'Audio', 'Mugs', 'Cards', 'Arcade']) with ordinality as category (name, id);

create table everwarm_demo.skus (
	id bigint primary key,
	name text not null,
	category_id int not null references everwarm_demo.categories,
	price numeric(10, 2) not null,
	stock int not null
);
insert into everwarm_demo.skus
select id,
	(array['Walnut', 'Copper', 'Linen', 'Slate', 'Amber', 'Cedar', 'Cobalt'])[id % 7 + 1] || ' ' ||
	(array['desk lamp', 'dice tray', 'keycap set', 'mouse mat', 'chess board', 'headset stand', 'mug', 'card box', 'arcade stick'])[id % 9 + 1],
	id % 9 + 1,
	id * 37 % 90 + 9.99,
	id * 53 % 400
from generate_series(1, 2000) as id;
create index on everwarm_demo.skus (category_id);

create table everwarm_demo.scores (
	game_id bigint,
	player text,
	round int,
	points bigint not null,
	scored timestamptz not null default now(),
	primary key (game_id, player, round)
);
insert into everwarm_demo.scores
select game, 'player-' || to_char(player, 'FM0000'), round, random() * 100
from generate_series(1, 20) as game, generate_series(1, 200) as player, generate_series(1, 15) as round;
-- The ten players who go on scoring start in the lead, so every new score shows on the first page.
update everwarm_demo.scores set points = points + 1500
where game_id = 1 and round = 1 and player in (select 'player-' || to_char(n * 17, 'FM0000') from generate_series(1, 10) as n);

create table everwarm_demo.posts (
	id bigint generated always as identity primary key,
	region text not null,
	lang text not null,
	player text not null,
	body text not null,
	posted timestamptz not null default now()
);
create index on everwarm_demo.posts (region, lang, id);
insert into everwarm_demo.posts (region, lang, player, body, posted)
select region, lang, 'player-' || to_char(n * 17, 'FM0000'), verb || ' ' || name, now() - (11 - n) * interval '2 seconds'
from (values ('eu', 'en', 'bought the'), ('us', 'en', 'bought the'), ('eu', 'de', 'kaufte'), ('us', 'es', 'compró')) as feed (region, lang, verb),
	generate_series(1, 10) as n join everwarm_demo.skus on id = n * 31
order by n;

create table everwarm_demo.lots (
	id bigint primary key,
	bids bigint not null
);
insert into everwarm_demo.lots select id, 0 from generate_series(1, 100) as id;

analyze everwarm_demo.categories, everwarm_demo.skus, everwarm_demo.scores, everwarm_demo.posts, everwarm_demo.lots;
