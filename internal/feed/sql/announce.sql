-- parts holds the parts of the first key, then those of the second, and so on.
create or replace function {schema}.announce(target text, width int, keys int, parts text[]) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $announce$
begin
	if not {schema}.plans() ? target then
		raise undefined_object using message = format('the change feed is not installed for dataset %s', target);
	elsif ({schema}.plans() #>> array[target, 'KeyParts'])::int <> width then
		raise invalid_parameter_value using message = format('the key of dataset %s does not have %s parts', target, width);
	end if;
	insert into {schema}.outbox (dataset, key)
	select target, array_agg(part order by n) from unnest(parts) with ordinality as u(part, n) group by (n - 1) / width
	union all select target, '{}' where width = 0 and keys > 0;
end
$announce$;

create function {schema}.announce(dataset text, variadic key text[] default '{}') returns void
language sql as $announce$ select {schema}.announce(dataset, cardinality(key), 1, key) $announce$;

-- USAGE on the schema decides who may call these.
grant execute on function {schema}.announce(text, int, int, text[]), {schema}.announce(text, text[]) to public;
comment on schema {schema} is {format};
