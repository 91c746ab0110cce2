-- The rows of format 1 read as announced keys, and the triggers of
-- datasets that another program installed go on writing such rows.
{lock_own}
{copy}
insert into {schema}.new_datasets (name, owner, repair) select name, owner, to_jsonb(d) ->> 'repair' from {schema}.datasets as d;

-- The rights on the rows carry over. A role that could drain format 1 gets the two that it would now lack.
for statement in
	select format('grant %s on {schema}.new_%s to %s %s', given, relname,
		coalesce(nullif(grantee, 0)::regrole::text, 'public'), case when is_grantable then 'with grant option' end)
	from pg_class, aclexplode(relacl), unnest(array[privilege_type, case when held = {format_1} then
		case relname || ' ' || privilege_type when 'outbox DELETE' then 'UPDATE' when 'datasets UPDATE' then 'INSERT' end end]) as given
	where oid in ('{schema}.outbox'::regclass, '{schema}.datasets'::regclass) and given <> 'TRIGGER'
loop
	execute statement;
end loop;
drop table {schema}.outbox, {schema}.datasets;
{rename}
