-- What `refresher feed sql` printed.
do $code_$
declare
	-- The new plan of each dataset, or null if it is no longer watched.
	changes constant jsonb := E'{"banner":{"Definition":"b09913cb393e48c5","KeyParts":0,"Sources":[{"Table":"public.banners","Reads":["text"],"ReadsAll":true,"AnyColumn":false,"Routes":null,"Lookups":null,"Origin":"query"}],"Triggers":{"public.banners":{"Name":"everwarm_e9977b739d23e244","Logged":null,"Compared":null,"AnyColumn":true}},"Relations":["public.banners"],"Functions":null,"Digests":{"public.banners":"0fcebaae0bbcdd93"},"Unseen":null,"NoFilter":"","KeysUnseen":""},"board":{"Definition":"5a2d4fb396f2e4f3","KeyParts":3,"Sources":[{"Table":"public.games","Reads":["id","name"],"ReadsAll":true,"AnyColumn":false,"Routes":[{"Parts":[0],"Columns":["id"],"SQL":"","Via":null}],"Lookups":[{"Table":"public.games","Terms":[{"Column":"id","Expression":""}],"Reverse":false}],"Origin":"query"},{"Table":"public.days","Reads":["day","theme"],"ReadsAll":true,"AnyColumn":false,"Routes":[{"Parts":[1],"Columns":["day"],"SQL":"","Via":null}],"Lookups":[{"Table":"public.days","Terms":[{"Column":"day","Expression":""}],"Reverse":false}],"Origin":"query"},{"Table":"public.regions","Reads":["name","title"],"ReadsAll":true,"AnyColumn":false,"Routes":[{"Parts":[2],"Columns":["name"],"SQL":"","Via":null}],"Lookups":[{"Table":"public.regions","Terms":[{"Column":"name","Expression":""}],"Reverse":false}],"Origin":"query"},{"Table":"public.scores","Reads":["day","game_id","points"],"ReadsAll":true,"AnyColumn":false,"Routes":[{"Parts":[0,1],"Columns":["game_id","day"],"SQL":"","Via":null}],"Lookups":[{"Table":"public.scores","Terms":[{"Column":"game_id","Expression":""},{"Column":"day","Expression":""}],"Reverse":false}],"Origin":"query"}],"Triggers":{"public.days":{"Name":"everwarm_62b15e502ef9241c","Logged":["day"],"Compared":null,"AnyColumn":true},"public.games":{"Name":"everwarm_718af0b52ecfa9a8","Logged":["id"],"Compared":null,"AnyColumn":true},"public.regions":{"Name":"everwarm_a8d7adc69a72dd5c","Logged":["name"],"Compared":null,"AnyColumn":true},"public.scores":{"Name":"everwarm_2460b593e0b2d682","Logged":["day","game_id"],"Compared":null,"AnyColumn":true}},"Relations":["public.days","public.games","public.regions","public.scores"],"Functions":null,"Digests":{"public.days":"bb805df2691a24bf","public.games":"18273969e03cd3a2","public.regions":"36ceb89aebe0970e","public.scores":"5c6766339c9f4bc8"},"Unseen":null,"NoFilter":"","KeysUnseen":""},"motto":{"Definition":"052926b43f25847a","KeyParts":0,"Sources":[{"Table":"public.mottos","Reads":["text"],"ReadsAll":true,"AnyColumn":false,"Routes":null,"Lookups":null,"Origin":"query"}],"Triggers":{"public.mottos":{"Name":"everwarm_3c9901230257ded9","Logged":null,"Compared":null,"AnyColumn":true}},"Relations":["public.mottos"],"Functions":null,"Digests":{"public.mottos":"0fcebaae0bbcdd93"},"Unseen":null,"NoFilter":"","KeysUnseen":""},"note":{"Definition":"be5c3edbb676eaad","KeyParts":1,"Sources":[{"Table":"public.notes","Reads":["id","text"],"ReadsAll":true,"AnyColumn":false,"Routes":[{"Parts":[0],"Columns":["id"],"SQL":"","Via":null}],"Lookups":[{"Table":"public.notes","Terms":[{"Column":"id","Expression":""}],"Reverse":false}],"Origin":"query"}],"Triggers":{"public.notes":{"Name":"everwarm_d6e24924e87ccaaf","Logged":["id"],"Compared":null,"AnyColumn":true}},"Relations":["public.notes"],"Functions":null,"Digests":{"public.notes":"b4c5af6bd76da8d8"},"Unseen":null,"NoFilter":"","KeysUnseen":""},"price":{"Definition":"0d21dc9b964570e0","KeyParts":1,"Sources":[{"Table":"public.products","Reads":["id","price"],"ReadsAll":false,"AnyColumn":false,"Routes":[{"Parts":[0],"Columns":["id"],"SQL":"","Via":null}],"Lookups":[{"Table":"public.products","Terms":[{"Column":"id","Expression":""}],"Reverse":false}],"Origin":"query"}],"Triggers":{"public.products":{"Name":"everwarm_3bc8aa3ec8ed4307","Logged":["id"],"Compared":["id","price"],"AnyColumn":false}},"Relations":["public.products"],"Functions":null,"Digests":{"public.products":"381a6c768be0df83"},"Unseen":null,"NoFilter":"","KeysUnseen":""},"product":{"Definition":"3d57eca40384643e","KeyParts":1,"Sources":[{"Table":"public.products","Reads":["category_id","id","name"],"ReadsAll":false,"AnyColumn":false,"Routes":[{"Parts":[0],"Columns":["id"],"SQL":"","Via":null}],"Lookups":[{"Table":"public.products","Terms":[{"Column":"id","Expression":""}],"Reverse":false}],"Origin":"query"},{"Table":"public.categories","Reads":["id","name"],"ReadsAll":true,"AnyColumn":false,"Routes":[{"Parts":[0],"Columns":["id"],"SQL":"select distinct format(''%s'', t1.\\"id\\") collate \\"C\\" from (select c1::pg_catalog.int8 as c1 from unnest($1::text[]) as logged(c1)) as changed, public.products as t1 where changed.c1 operator(pg_catalog.=) t1.\\"category_id\\" and t1.\\"id\\" is not null","Via":["public.products"]}],"Lookups":[{"Table":"public.products","Terms":[{"Column":"category_id","Expression":""}],"Reverse":true},{"Table":"public.categories","Terms":[{"Column":"id","Expression":""}],"Reverse":false}],"Origin":"query"}],"Triggers":{"public.categories":{"Name":"everwarm_a89893a2ff957428","Logged":["id"],"Compared":null,"AnyColumn":true},"public.products":{"Name":"everwarm_3bc8aa3ec8ed4307","Logged":["id"],"Compared":["category_id","id","name"],"AnyColumn":false}},"Relations":["public.categories","public.products"],"Functions":null,"Digests":{"public.categories":"18273969e03cd3a2","public.products":"381a6c768be0df83"},"Unseen":null,"NoFilter":"","KeysUnseen":""},"stock":{"Definition":"cbb5dd56fe4500b1","KeyParts":2,"Sources":[{"Table":"public.stock","Reads":["depot","sku","units"],"ReadsAll":true,"AnyColumn":false,"Routes":[{"Parts":[0,1],"Columns":["depot","sku"],"SQL":"","Via":null}],"Lookups":[{"Table":"public.stock","Terms":[{"Column":"depot","Expression":""},{"Column":"sku","Expression":""}],"Reverse":false}],"Origin":"query"}],"Triggers":{"public.stock":{"Name":"everwarm_4f08b041b0358a0a","Logged":["depot","sku"],"Compared":null,"AnyColumn":true}},"Relations":["public.stock"],"Functions":null,"Digests":{"public.stock":"6570fe250a805d30"},"Unseen":null,"NoFilter":"","KeysUnseen":""},"tag":{"Definition":"b7f6685b1de904ce","KeyParts":1,"Sources":[{"Table":"public.tags","Reads":["id","name"],"ReadsAll":true,"AnyColumn":false,"Routes":[{"Parts":[0],"Columns":["id"],"SQL":"","Via":null}],"Lookups":[{"Table":"public.tags","Terms":[{"Column":"id","Expression":""}],"Reverse":false}],"Origin":"query"}],"Triggers":{"public.tags":{"Name":"everwarm_f4c2e34bfe582e25","Logged":["id"],"Compared":null,"AnyColumn":true}},"Relations":["public.tags"],"Functions":null,"Digests":{"public.tags":"18273969e03cd3a2"},"Unseen":null,"NoFilter":"","KeysUnseen":""},"visit":{"Definition":"5541d7b4d66a82ff","KeyParts":1,"Sources":[{"Table":"public.visits","Reads":["id","total"],"ReadsAll":true,"AnyColumn":false,"Routes":[{"Parts":[0],"Columns":["id"],"SQL":"","Via":null}],"Lookups":[{"Table":"public.visits","Terms":[{"Column":"id","Expression":""}],"Reverse":false}],"Origin":"query"}],"Triggers":{"public.visits":{"Name":"everwarm_87c41bbef9f7c2bc","Logged":["id"],"Compared":null,"AnyColumn":true}},"Relations":["public.visits"],"Functions":null,"Digests":{"public.visits":"7c2a0648923d37ad"},"Unseen":null,"NoFilter":"","KeysUnseen":""}}';
	usual_timeout constant text := current_setting('lock_timeout');
	usual_jit constant text := current_setting('jit');
	held text;
	plans jsonb;
	watched record;
	logger text;
	statement text;
	members oid[];
	wanted oid[];
	unwanted oid[];
	dropped oid;
	removed constant text[] := array(select key from jsonb_each(changes) where value = 'null');
	pending bigint;
	oldest_running bigint;
	deadline timestamptz;
	tables oid[];
	lock_mode text;
	locking record;
	sharing int;
begin
perform set_config('jit', 'off', true);
perform pg_advisory_xact_lock(hashtext('"everwarm_feed_default"'));
held := obj_description(to_regnamespace('"everwarm_feed_default"'), 'pg_namespace');
if to_regnamespace('"everwarm_feed_default"') is not null and coalesce(held, '') not in ('everwarm change feed, format 2', 'everwarm change feed, format 1') then
	raise 'schema % exists and does not hold "%"', '"everwarm_feed_default"', 'everwarm change feed, format 2';
end if;

-- The application's writes queue behind a wait for a lock. So all waits of an attempt
-- end by one deadline, before Postgres would look for a deadlock and perhaps abort a write.
for attempt in 1..8 loop
begin
perform set_config('lock_timeout', '400ms', true);
deadline := clock_timestamp() + interval '400ms';

if held = 'everwarm change feed, format 2' then
	plans := "everwarm_feed_default".plans();
elsif held is not null then
	plans := (select coalesce(jsonb_object_agg(name, '{}'::jsonb), '{}') from "everwarm_feed_default".datasets);
else
	plans := '{}';
-- Both tables are unlogged, which keeps them out of a publication FOR ALL TABLES.
-- A crash or a failover empties them, and the refresher then finds its stamps gone.
create schema "everwarm_feed_default";

-- It takes the name outbox once that is free.
create unlogged table "everwarm_feed_default".new_outbox (
	xid bigint not null default pg_current_xact_id()::text::bigint,
	id bigint not null default set_config('everwarm.outbox_id', greatest(nullif(current_setting('everwarm.outbox_id', true), '')::bigint + 1,
		(date_part('epoch', clock_timestamp()) * 1e6)::bigint * 1000)::text, true)::bigint,
	-- An announced key, as the text of its parts. NULL invalidates every key.
	dataset text collate "C",
	key text[],
	-- Or a write to a table, and the datasets that have yet to apply it.
	datasets text[] collate "C",
	source text,
	event text,
	changed text[],
	old_values jsonb,
	new_values jsonb,
	constraint outbox_order primary key (xid, id)
);
alter table "everwarm_feed_default".new_outbox rename to outbox;

create unlogged table "everwarm_feed_default".datasets (
	name text primary key,
	owner text, -- the fleet that drains the dataset's changes
	claimed timestamptz,
	stamp text, -- the state of the database that the fleet last saw
	repair text, -- what the fleet must still do to its cache because of a gap
	filter uuid, -- the Bloom filter that may be trusted, if any
	filter_renewed timestamptz
);
end if;
plans := (select coalesce(jsonb_object_agg(key, value), '{}') from jsonb_each(plans || changes) where value <> 'null');

-- A large outbox takes long to clean or copy, so that is done before any table is locked.
-- Only the rows of transactions that are still running, or start later, are then pending.
pending := 0;
oldest_running := pg_snapshot_xmin(pg_current_snapshot())::text::bigint;
if held = 'everwarm change feed, format 2' and removed <> '{}' then
-- Takes the removed datasets off the outbox rows of the transactions from pending on.
delete from "everwarm_feed_default".outbox where xid >= pending and coalesce(datasets, array[dataset]) <@ removed;
update "everwarm_feed_default".outbox set datasets = array(select unnest(datasets) except select unnest(removed)) where xid >= pending and datasets && removed;
elsif held <> 'everwarm change feed, format 2' then
-- It takes the name outbox once that is free.
create unlogged table "everwarm_feed_default".new_outbox (
	xid bigint not null default pg_current_xact_id()::text::bigint,
	id bigint not null default set_config('everwarm.outbox_id', greatest(nullif(current_setting('everwarm.outbox_id', true), '')::bigint + 1,
		(date_part('epoch', clock_timestamp()) * 1e6)::bigint * 1000)::text, true)::bigint,
	-- An announced key, as the text of its parts. NULL invalidates every key.
	dataset text collate "C",
	key text[],
	-- Or a write to a table, and the datasets that have yet to apply it.
	datasets text[] collate "C",
	source text,
	event text,
	changed text[],
	old_values jsonb,
	new_values jsonb,
	constraint outbox_order primary key (xid, id)
);
insert into "everwarm_feed_default".new_outbox (xid, id, dataset, key)
select xid, id, dataset, key from "everwarm_feed_default".outbox
where dataset = any (array(select name from "everwarm_feed_default".datasets where name <> all (removed))) and xid >= pending on conflict do nothing;
end if;
pending := oldest_running;

if attempt > 1 then
	-- Autovacuum, which runs as no role, yields only to a longer wait. This lock holds up no write.
	perform set_config('lock_timeout', '2s', true), pg_stat_clear_snapshot();
	for statement in
		with recursive tree(oid) as (
			select to_regclass(name)::oid from jsonb_each(plans) as p, jsonb_object_keys(p.value -> 'Triggers') as name
			union select inhrelid from pg_inherits join tree on inhparent = tree.oid)
		select format('lock table only %s in share update exclusive mode', oid::regclass) from tree join pg_class using (oid)
		where pg_has_role(relowner, 'usage') and oid in (
			select relation from pg_locks join pg_stat_activity using (pid) where usesysid is null and datname = current_database())
	loop
		execute statement;
	end loop;
	perform set_config('lock_timeout', '400ms', true);
end if;
deadline := clock_timestamp() + interval '400ms';

-- The plans are kept in a function, which outlasts a crash and which no publication sends.
execute format('create or replace function %s.plans() returns jsonb language sql stable as %L',
	'"everwarm_feed_default"', format('select %L::pg_catalog.jsonb', plans));
grant execute on function "everwarm_feed_default".plans() to public;

-- Each table has one function, which logs what all of its datasets need.
wanted := '{}';
for watched in
	with needs as (
		select p.key as dataset, t.key as name, t.value as need
		from jsonb_each(plans) as p, jsonb_each(p.value -> 'Triggers') as t where to_regclass(t.key) is not null
	), columns as (
		select distinct name, use, c collate "C" as c, '"' || replace(c, '"', '""') || '"' as quoted
		from needs, unnest(array['Compared', 'Logged']) as use, jsonb_array_elements_text(nullif(need -> use, 'null')) as c
	)
	select name, min(need ->> 'Name') as trigger, bool_or(changes ? dataset) as asked, format($code$
declare
	-- The rows of this table that this transaction has logged, with this one.
	logged constant int := coalesce(nullif(current_setting(%2$L, true), ''), '0')::int + 1;
	event text := tg_op;
	changed text[];
	old_values jsonb;
	new_values jsonb;
	ignored text;
begin
	if tg_level = 'ROW' then
		if logged > 10000 + 1 then
			return null;
		end if;
		-- A migration may have removed a column, and that must not fail the write.
		-- Naming the table makes Postgres plan an expression again when a column's type changes.
		begin
			if tg_op = 'UPDATE' then
				changed := case when %1$L::regclass is not null then array_remove(array[%4$s]::text[], null) end;
				if changed = '{}' and not %5$s then
					return null;
				end if;
			end if;
			old_values := case when %1$L::regclass is not null then jsonb_object(%6$L::text[], array[%7$s]::text[]) end;
			new_values := case when %1$L::regclass is not null then jsonb_object(%6$L::text[], array[%8$s]::text[]) end;
		exception when others then
			event := 'UNREADABLE';
		end;
		ignored := set_config(%2$L, logged::text, true);
		if logged > 10000 then
			event := 'BULK';
		end if;
	end if;
	insert into "everwarm_feed_default".outbox (datasets, source, event, changed, old_values, new_values)
	values (%3$L, %1$L, event, changed, old_values, new_values);
	return null;
end

$code$, name, 'everwarm.' || min(need ->> 'Name'),
		array_agg(dataset order by dataset collate "C"),
		-- Comparing bytes works for every type, and tells 1.0 from 1.00.
		(select string_agg(format('case when record_image_ne(row(old.%s), row(new.%1$s)) then %L end', quoted, c), ', ' order by c)
			from columns where columns.name = needs.name and use = 'Compared'),
		bool_or((need -> 'AnyColumn')::bool)::text,
		array(select c from columns where columns.name = needs.name and use = 'Logged' order by c),
		-- Unlike a cast, format runs no function that the table's owner wrote.
		(select string_agg(format($$case when old.%s is not null then format('%%s', old.%1$s) end$$, quoted), ', ' order by c)
			from columns where columns.name = needs.name and use = 'Logged'),
		(select string_agg(format($$case when new.%s is not null then format('%%s', new.%1$s) end$$, quoted), ', ' order by c)
			from columns where columns.name = needs.name and use = 'Logged')) as body
	from needs group by name order by name
loop
	-- The name covers the code, so a function that exists is up to date.
	logger := format('%s.%s_%s()', '"everwarm_feed_default"', watched.trigger, left(encode(sha256(convert_to(watched.body, 'UTF8')), 'hex'), 16));
	members := array(
		with recursive tree(oid) as (select to_regclass(watched.name)::oid union select inhrelid from pg_inherits join tree on inhparent = tree.oid)
		select oid from tree join pg_class using (oid) where relpersistence <> 't');
	if (select count(*) from pg_trigger t join pg_class c on c.oid = tgrelid
		where tgfoid = to_regprocedure(logger) and tgrelid = any (members)
			and (tgenabled = 'A' or tgenabled = 'O' and tgnargs = 0 and not pg_has_role(relowner, 'usage'))) <> cardinality(members) + 1
	then
		unwanted := array(select oid from pg_proc where pronamespace = to_regnamespace('"everwarm_feed_default"') and starts_with(proname, watched.trigger));
-- Drops the unwanted functions with their triggers.
foreach dropped in array unwanted loop
	tables := array(select distinct tgrelid from pg_trigger where tgfoid = dropped order by 1);
	lock_mode := 'access exclusive';
-- Locks the tables one by one, so that all waits together end by the deadline. Those
-- that this role may not lock by name share the rest of the time in the next statement.
sharing := 0;
for locking in
	select c.oid::regclass as name, has_table_privilege(c.oid, 'update, delete, truncate') and has_schema_privilege(relnamespace, 'usage') as allowed
	from unnest(tables) with ordinality as listed(oid, position) join pg_class c using (oid) order by relispartition, position
loop
	if locking.allowed then
		perform set_config('lock_timeout', greatest(1, 1000 * date_part('epoch', deadline - clock_timestamp()))::int::text, true);
		execute format('lock table only %s in %s mode', locking.name, lock_mode);
	else
		sharing := sharing + 1;
	end if;
end loop;
perform set_config('lock_timeout', greatest(1, 1000 * date_part('epoch', deadline - clock_timestamp()) / greatest(1, sharing))::int::text, true);
	execute format('drop function %s cascade', dropped::regprocedure);
end loop;
		execute format($$create function %s returns trigger language plpgsql security definer set search_path = pg_catalog, pg_temp
			set datestyle = 'ISO' set timezone = 'UTC' set extra_float_digits = 1 as %L$$, logger, watched.body);
		-- Whoever adds a partition needs this, because the partition inherits the trigger.
		execute format('grant execute on function %s to public', logger);
		tables := members;
		lock_mode := 'share row exclusive';
-- Locks the tables one by one, so that all waits together end by the deadline. Those
-- that this role may not lock by name share the rest of the time in the next statement.
sharing := 0;
for locking in
	select c.oid::regclass as name, has_table_privilege(c.oid, 'update, delete, truncate') and has_schema_privilege(relnamespace, 'usage') as allowed
	from unnest(tables) with ordinality as listed(oid, position) join pg_class c using (oid) order by relispartition, position
loop
	if locking.allowed then
		perform set_config('lock_timeout', greatest(1, 1000 * date_part('epoch', deadline - clock_timestamp()))::int::text, true);
		execute format('lock table only %s in %s mode', locking.name, lock_mode);
	else
		sharing := sharing + 1;
	end if;
end loop;
perform set_config('lock_timeout', greatest(1, 1000 * date_part('epoch', deadline - clock_timestamp()) / greatest(1, sharing))::int::text, true);
		-- ALWAYS makes a trigger fire for logical replication too. Only the table's owner may
		-- set it. The trigger's argument records that, since ENABLE TRIGGER takes it away.
		for statement in
			select format('create trigger %s_%s after %s on %s for each %2$s execute function %5$s(%6$s);', watched.trigger, level, events, oid::regclass,
					left(logger, -2), case when pg_has_role(relowner, 'usage') then 'always' end)
				|| case when pg_has_role(relowner, 'usage')
					then format('alter table %s enable always trigger %s_%s', oid::regclass, watched.trigger, level) else '' end
			from pg_class, (values ('row', 'insert or update or delete'), ('statement', 'truncate')) as kinds(level, events)
			where oid = any (members) and (oid = to_regclass(watched.name) or level = 'row' and not relispartition)
		loop
			execute statement;
		end loop;
	end if;
	if watched.asked and exists (select from pg_trigger where tgfoid = to_regprocedure(logger) and tgenabled <> 'A' and exists (
		select from pg_subscription_rel where srrelid = tgrelid or srrelid in (select relid from pg_partition_ancestors(tgrelid)))) then
		raise 'a subscription writes to %, and only triggers that its owner installs see that; run `refresher feed install` as the owner', watched.name;
	end if;
	wanted := wanted || to_regprocedure(logger)::oid;
end loop;

-- This drops the triggers that no plan needs, and those of format 1 that were replaced.
unwanted := array(select oid from pg_proc
	where pronamespace = to_regnamespace('"everwarm_feed_default"') and oid <> all (wanted) and (starts_with(proname, 'everwarm_') or exists (
		select from jsonb_object_keys(changes) as name
		where starts_with(proname, 'watch_' || left(encode(sha256(convert_to(name, 'UTF8')), 'hex'), 16)))));
-- Drops the unwanted functions with their triggers.
foreach dropped in array unwanted loop
	tables := array(select distinct tgrelid from pg_trigger where tgfoid = dropped order by 1);
	lock_mode := 'access exclusive';
-- Locks the tables one by one, so that all waits together end by the deadline. Those
-- that this role may not lock by name share the rest of the time in the next statement.
sharing := 0;
for locking in
	select c.oid::regclass as name, has_table_privilege(c.oid, 'update, delete, truncate') and has_schema_privilege(relnamespace, 'usage') as allowed
	from unnest(tables) with ordinality as listed(oid, position) join pg_class c using (oid) order by relispartition, position
loop
	if locking.allowed then
		perform set_config('lock_timeout', greatest(1, 1000 * date_part('epoch', deadline - clock_timestamp()))::int::text, true);
		execute format('lock table only %s in %s mode', locking.name, lock_mode);
	else
		sharing := sharing + 1;
	end if;
end loop;
perform set_config('lock_timeout', greatest(1, 1000 * date_part('epoch', deadline - clock_timestamp()) / greatest(1, sharing))::int::text, true);
	execute format('drop function %s cascade', dropped::regprocedure);
end loop;
if held <> 'everwarm change feed, format 2' then
-- The rows of format 1 read as announced keys, and the triggers of
-- datasets that another program installed go on writing such rows.
-- Writers lock their table before the outbox, and so does this.
tables := array[to_regclass('"everwarm_feed_default"' || '.outbox'), to_regclass('"everwarm_feed_default"' || '.datasets')];
lock_mode := 'access exclusive';
-- Locks the tables one by one, so that all waits together end by the deadline. Those
-- that this role may not lock by name share the rest of the time in the next statement.
sharing := 0;
for locking in
	select c.oid::regclass as name, has_table_privilege(c.oid, 'update, delete, truncate') and has_schema_privilege(relnamespace, 'usage') as allowed
	from unnest(tables) with ordinality as listed(oid, position) join pg_class c using (oid) order by relispartition, position
loop
	if locking.allowed then
		perform set_config('lock_timeout', greatest(1, 1000 * date_part('epoch', deadline - clock_timestamp()))::int::text, true);
		execute format('lock table only %s in %s mode', locking.name, lock_mode);
	else
		sharing := sharing + 1;
	end if;
end loop;
perform set_config('lock_timeout', greatest(1, 1000 * date_part('epoch', deadline - clock_timestamp()) / greatest(1, sharing))::int::text, true);
insert into "everwarm_feed_default".new_outbox (xid, id, dataset, key)
select xid, id, dataset, key from "everwarm_feed_default".outbox
where dataset = any (array(select name from "everwarm_feed_default".datasets where name <> all (removed))) and xid >= pending on conflict do nothing;
for statement in
	select format('alter table %s.new_outbox owner to %s', '"everwarm_feed_default"', relowner::regrole)
	from pg_class where oid = to_regclass('"everwarm_feed_default"' || '.outbox')
	union all
	select format('grant %s on %s.new_outbox to %s %s', privilege_type, '"everwarm_feed_default"',
		coalesce(nullif(grantee, 0)::regrole::text, 'public'), case when is_grantable then 'with grant option' end)
	from pg_class, aclexplode(relacl) where oid = to_regclass('"everwarm_feed_default"' || '.outbox')
loop
	execute statement;
end loop;
drop table "everwarm_feed_default".outbox;
alter table "everwarm_feed_default".new_outbox rename to outbox;
alter table "everwarm_feed_default".datasets set unlogged, drop takeovers,
	add stamp text, add repair text, add filter uuid, add filter_renewed timestamptz;

-- A role that could drain the outbox still can.
for statement in
	select format('grant %s on %s to %s', added, c.oid::regclass, coalesce(nullif(grantee, 0)::regrole::text, 'public'))
	from (values ('outbox', 'DELETE', 'update'), ('datasets', 'UPDATE', 'insert')) as needs(name, granted, added)
	join pg_class c on c.relname = needs.name and c.relnamespace = to_regnamespace('"everwarm_feed_default"')
	join aclexplode(c.relacl) as acl on acl.privilege_type = granted
loop
	execute statement;
end loop;
end if;
if held is distinct from 'everwarm change feed, format 2' then
-- parts holds the parts of the first key, then those of the second, and so on.
create or replace function "everwarm_feed_default".announce(target text, width int, keys int, parts text[]) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $announce$
begin
	if not "everwarm_feed_default".plans() ? target then
		raise undefined_object using message = format('the change feed is not installed for dataset %s', target);
	elsif ("everwarm_feed_default".plans() #>> array[target, 'KeyParts'])::int <> width then
		raise invalid_parameter_value using message = format('the key of dataset %s does not have %s parts', target, width);
	end if;
	insert into "everwarm_feed_default".outbox (dataset, key)
	select target, array_agg(part order by n) from unnest(parts) with ordinality as u(part, n) group by (n - 1) / width
	union all select target, '{}' where width = 0 and keys > 0;
end
$announce$;

create function "everwarm_feed_default".announce(dataset text, variadic key text[] default '{}') returns void
language sql as $announce$ select "everwarm_feed_default".announce(dataset, cardinality(key), 1, key) $announce$;

-- USAGE on the schema decides who may call these.
grant execute on function "everwarm_feed_default".announce(text, int, int, text[]), "everwarm_feed_default".announce(text, text[]) to public;
comment on schema "everwarm_feed_default" is 'everwarm change feed, format 2';
end if;
delete from "everwarm_feed_default".datasets where not plans ? name;
if removed <> '{}' then
-- Takes the removed datasets off the outbox rows of the transactions from pending on.
delete from "everwarm_feed_default".outbox where xid >= pending and coalesce(datasets, array[dataset]) <@ removed;
update "everwarm_feed_default".outbox set datasets = array(select unnest(datasets) except select unnest(removed)) where xid >= pending and datasets && removed;
end if;

exit;
exception when lock_not_available or deadlock_detected then
	if attempt = 8 then
		raise;
	end if;
	perform pg_sleep(0.25);
end;
end loop;
perform set_config('lock_timeout', usual_timeout, true), set_config('jit', usual_jit, true);
end

$code_$;

-- The claims that the refresher left when it stopped.
INSERT INTO everwarm_feed_default.datasets (name, owner, claimed, stamp, repair, filter, filter_renewed) VALUES ('banner', 'OAUS4CQYYPDJO67K', '2027-01-02 16:20:17.39204+00', '38756c0d799a0306', NULL, '0545553c-efe7-4480-8fc8-0361aa413cec', NULL);
INSERT INTO everwarm_feed_default.datasets (name, owner, claimed, stamp, repair, filter, filter_renewed) VALUES ('board', 'OAUS4CQYYPDJO67K', '2027-01-02 16:20:17.39204+00', '2e71dd28b5b59302', NULL, 'de6fc04e-3919-49b3-b77b-b0954af8f43c', NULL);
INSERT INTO everwarm_feed_default.datasets (name, owner, claimed, stamp, repair, filter, filter_renewed) VALUES ('motto', 'OAUS4CQYYPDJO67K', '2027-01-02 16:20:17.39204+00', 'cf409aa534fde90a', NULL, '0307265a-969a-41ae-810d-fccd6de55d77', NULL);
INSERT INTO everwarm_feed_default.datasets (name, owner, claimed, stamp, repair, filter, filter_renewed) VALUES ('note', 'OAUS4CQYYPDJO67K', '2027-01-02 16:20:17.39204+00', '68c94b572c1fd033', NULL, '08c99887-2305-4828-9837-49eae0621363', NULL);
INSERT INTO everwarm_feed_default.datasets (name, owner, claimed, stamp, repair, filter, filter_renewed) VALUES ('price', 'OAUS4CQYYPDJO67K', '2027-01-02 16:20:17.39204+00', 'ff1a3c76ef563451', NULL, 'f4f7e1d6-5425-4079-b124-9a3dfea839a8', NULL);
INSERT INTO everwarm_feed_default.datasets (name, owner, claimed, stamp, repair, filter, filter_renewed) VALUES ('product', 'OAUS4CQYYPDJO67K', '2027-01-02 16:20:17.39204+00', 'ea29f1af09d60470', NULL, '4af8260b-5411-4d7f-bf29-07d89abb2c4f', NULL);
INSERT INTO everwarm_feed_default.datasets (name, owner, claimed, stamp, repair, filter, filter_renewed) VALUES ('stock', 'OAUS4CQYYPDJO67K', '2027-01-02 16:20:17.39204+00', '0fcff1a44102c8cf', NULL, '12d17b8e-8bd2-4858-afbe-5e74a8ed1601', NULL);
INSERT INTO everwarm_feed_default.datasets (name, owner, claimed, stamp, repair, filter, filter_renewed) VALUES ('tag', 'OAUS4CQYYPDJO67K', '2027-01-02 16:20:17.39204+00', '01905bd7b38712c8', NULL, 'f36500a6-4e8a-49d9-9402-579985d778b3', NULL);
INSERT INTO everwarm_feed_default.datasets (name, owner, claimed, stamp, repair, filter, filter_renewed) VALUES ('visit', 'OAUS4CQYYPDJO67K', '2027-01-02 16:20:17.39204+00', '69945f3edf038662', NULL, '29f2d7b0-8d79-4c2a-9095-1a1fc3f0fd21', NULL);
