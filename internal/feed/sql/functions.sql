-- Returns the fleet that has held the feed within the last ten seconds, if there is one.
create function {schema}.holder() returns int language sql as $code$
	select case when abs(pg_sequence_last_value('{schema}.pulse') / 1000000000 - date_part('epoch', clock_timestamp())) <= 10
		then (pg_sequence_last_value('{schema}.pulse') % 1000000000)::int end
$code$;

-- Makes a fleet the holder, unless another one is. Its callers' transactions run one at a time.
create function {schema}.hold(fleet int) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $code$
begin
	if not has_table_privilege(coalesce(nullif(current_setting('role'), 'none'), session_user), '{schema}.outbox', 'delete') then
		raise insufficient_privilege using message = 'permission denied to drain the outbox';
	end if;
	perform pg_advisory_xact_lock(hashtext('{schema}.hold'));
	if {schema}.holder() <> fleet then
		raise object_in_use using message = 'another fleet holds the change feed';
	end if;
	perform setval('{schema}.pulse', floor(date_part('epoch', clock_timestamp()))::bigint * 1000000000 + fleet), pg_current_xact_id();
	-- Only a restore gives a dataset several rows. With none, its next claim is a gap.
	delete from {schema}.datasets where name in (select name from {schema}.datasets group by name having count(*) > 1);
end
$code$;

-- Says whether this transaction's change must be left out, because the outbox is large and nobody drains it.
-- The transaction then sets the sequence dropped, and keeps a lock on it under an id of its own. Both tell the next holder.
-- Measuring the outbox takes long, so only one call in sixteen does, until one has left a change out.
create function {schema}.drops_change() returns bool language plpgsql as $code$
declare
	microsecond bigint;
begin
	if {schema}.holder() is not null then
		return false;
	end if;
	microsecond := date_part('epoch', clock_timestamp()) * 1e6;
	if pg_sequence_last_value('{schema}.dropped') / 1000000 > coalesce(pg_sequence_last_value('{schema}.pulse') / 1000000000, 0)
		or microsecond % 16 = 0 and pg_total_relation_size('{schema}.outbox') > 64 * 1024 * 1024
	then
		return setval('{schema}.dropped', microsecond) + pg_current_xact_id()::text::bigint > 0;
	end if;
	return false;
end
$code$;

-- parts holds the parts of the first key, then those of the second, and so on.
create or replace function {schema}.announce(target text, width int, keys int, parts text[]) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $code$
begin
	if not {schema}.plans() ? target then
		raise undefined_object using message = format('the change feed is not installed for dataset %s', target);
	elsif ({schema}.plans() #>> array[target, 'KeyParts'])::int <> width then
		raise invalid_parameter_value using message = format('the key of dataset %s does not have %s parts', target, width);
	elsif {schema}.drops_change() then
		return;
	end if;
	insert into {schema}.outbox (dataset, key)
	select target, array_agg(part order by n) from unnest(parts) with ordinality as u(part, n) group by (n - 1) / width
	union all select target, '{}' where width = 0 and keys > 0;
end
$code$;

create or replace function {schema}.announce(dataset text, variadic key text[] default '{}') returns void
language sql as $code$ select {schema}.announce(dataset, pg_catalog.cardinality(key), 1, key) $code$;

-- USAGE on the schema decides who may call these.
grant execute on function {schema}.holder(), {schema}.hold(int),
	{schema}.announce(text, int, int, text[]), {schema}.announce(text, text[]) to public;
comment on schema {schema} is {format};
