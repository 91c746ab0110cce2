-- Whoever owns a part of the schema can have code run as this role.
select owner into stranger from (
	select nspowner from pg_namespace where oid = to_regnamespace({schema_text})
	union select relowner from pg_class where relnamespace = to_regnamespace({schema_text})
	union select proowner from pg_proc where pronamespace = to_regnamespace({schema_text})) as owners(owner)
where not pg_has_role(owner, current_user, 'usage');
if found then
	raise 'schema % belongs to role %, whose code must not run as role %; log in as %, or run `refresher feed uninstall` first',
		{schema_text}, stranger, current_user, stranger;
end if;

-- A migration may run on another database than the one that its plans were made on.
select min(name) into missing from jsonb_each(changes) as p, jsonb_object_keys(p.value -> 'Triggers') as name where to_regclass(name) is null;
if missing is not null then
	raise undefined_table using message = format('the change feed watches %s, which does not exist; create it in an earlier migration', missing);
end if;

if held is null then
	plans := '{}';
	create schema {schema};
elsif held = {format_1} then
	plans := (select coalesce(jsonb_object_agg(name, '{}'::jsonb), '{}') from {schema}.datasets);
else
	plans := {schema}.plans();
end if;
removed := array(select key from jsonb_each(changes) where value = 'null' and plans ? key);
plans := (select coalesce(jsonb_object_agg(key, value), '{}') from jsonb_each(plans || changes) where value <> 'null');
if held is distinct from {format} then
	-- A superuser may have added some of the functions that are replaced below.
	unwanted := array(select oid from pg_proc
		where pronamespace = to_regnamespace({schema_text}) and proname in ('plans', 'announce') and not pg_has_role(proowner, 'usage'));
{drop}
{create}
end if;
all_members := array(
	with recursive tree(oid) as (
		select to_regclass(name)::oid from jsonb_each(plans) as p, jsonb_object_keys(p.value -> 'Triggers') as name
		union select inhrelid from pg_inherits join tree on inhparent = tree.oid)
	select oid from tree where oid is not null);
{readers}

-- A large outbox takes long to clean or copy, so that is done before any table is locked. The rows of transactions
-- that are still running, or start later, are then pending. A migration copies those too, and a rescan cleans them.
pending := 0;
oldest_running := pg_snapshot_xmin(pg_current_snapshot())::text::bigint;
if held = {format} and removed <> '{}' then
	delete from {schema}.outbox where coalesce(datasets, array[dataset]) <@ removed;
	update {schema}.outbox set datasets = array(select unnest(datasets) except select unnest(removed)) where datasets && removed;
elsif held <> {format} then
{copy}
end if;
pending := oldest_running;

if attempt > 1 then
	-- Autovacuum, which runs as no role, yields only to a longer wait. This lock holds up no write.
	perform set_config('lock_timeout', '2s', true), pg_stat_clear_snapshot();
	for statement in
		select format('lock table only %s in share update exclusive mode', oid::regclass) from pg_class
		where oid = any (all_members) and pg_has_role(relowner, 'usage') and oid in (
			select relation from pg_locks join pg_stat_activity using (pid) where usesysid is null and datname = current_database())
	loop
		execute statement;
	end loop;
	perform set_config('lock_timeout', {lock_timeout}, true);
end if;
deadline := clock_timestamp() + interval {lock_timeout};

{triggers}
if held <> {format} then
{migrate}
end if;
if held is distinct from {format} then
{functions}
end if;
delete from {schema}.datasets where not plans ? name;
if hiding <> (select relrowsecurity from pg_class where oid = '{schema}.outbox'::regclass) then
{lock_own}
	execute format('alter table {schema}.outbox %s row level security', case when hiding then 'enable' else 'disable' end);
end if;
{prune}
