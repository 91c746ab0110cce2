-- The triggers of a table that has lost its name are out of date, and must not pass for current if it gets that name back.
unwanted := array(select oid from pg_proc where pronamespace = to_regnamespace({schema_text}) and oid <> all (wanted) and exists (
	select from jsonb_each(plans) as p, jsonb_each(p.value -> 'Triggers') as t where starts_with(proname, t.value ->> 'Name')));
{drop}

-- Drops the triggers that no plan needs, and those of format 1 that were replaced. Reads queue
-- behind the lock that this takes, so on a table that is in use, a trigger is only made idle.
perform set_config('lock_timeout', '10ms', true);
for dropped in
	select oid from pg_proc
	where pronamespace = to_regnamespace({schema_text}) and oid <> all (wanted) and (starts_with(proname, 'everwarm_') or exists (
		select from jsonb_object_keys(changes) as name
		where starts_with(proname, 'watch_' || left(encode(sha256(convert_to(name, 'UTF8')), 'hex'), 16))))
loop
	begin
		execute format('drop function %s cascade', dropped);
	exception when lock_not_available then
		execute format('create or replace function %s returns trigger language plpgsql as %L', dropped, 'begin return null; end');
	end;
end loop;
