if held = {format} then
	plans := {schema}.plans();
elsif held is not null then
	plans := (select coalesce(jsonb_object_agg(name, '{}'::jsonb), '{}') from {schema}.datasets);
else
	plans := '{}';
{create}
end if;
plans := (select coalesce(jsonb_object_agg(key, value), '{}') from jsonb_each(plans || changes) where value <> 'null');

if attempt > 1 then
	-- Autovacuum yields only to a longer wait. This lock holds up no write.
	perform set_config('lock_timeout', '2s', true);
	for statement in select distinct format('lock table %s in share update exclusive mode', c.oid::regclass)
		from jsonb_each(plans) as p, jsonb_object_keys(p.value -> 'Triggers') as name, pg_class c
		where c.oid = to_regclass(name) and pg_has_role(relowner, 'usage')
	loop
		execute statement;
	end loop;
	perform set_config('lock_timeout', {lock_timeout}, true);
end if;

{triggers}
-- Writers lock their table before the outbox, and so does this.
if held <> {format} then
{migrate}
end if;
if held is distinct from {format} then
{announce}
end if;
delete from {schema}.datasets where not plans ? name;
removed := array(select key from jsonb_each(changes) where value = 'null');
if removed <> '{}' then
	delete from {schema}.outbox where coalesce(datasets, array[dataset]) <@ removed;
	update {schema}.outbox set datasets = array(select unnest(datasets) except select unnest(removed)) where datasets && removed;
end if;
