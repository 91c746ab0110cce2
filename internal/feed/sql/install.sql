if held = {format} then
	plans := {schema}.plans();
elsif held is not null then
	plans := (select coalesce(jsonb_object_agg(name, '{}'::jsonb), '{}') from {schema}.datasets);
else
	plans := '{}';
{create}
end if;
plans := (select coalesce(jsonb_object_agg(key, value), '{}') from jsonb_each(plans || changes) where value <> 'null');

-- A large outbox takes long to clean or copy, so that is done before any table is locked.
-- Only the rows of transactions that are still running, or start later, are then pending.
pending := 0;
oldest_running := pg_snapshot_xmin(pg_current_snapshot())::text::bigint;
if held = {format} and removed <> '{}' then
{clean}
elsif held <> {format} then
{outbox}
{copy}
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
	perform set_config('lock_timeout', {lock_timeout}, true);
end if;
deadline := clock_timestamp() + interval {lock_timeout};

{triggers}
if held <> {format} then
{migrate}
end if;
if held is distinct from {format} then
{announce}
end if;
delete from {schema}.datasets where not plans ? name;
if removed <> '{}' then
{clean}
end if;
