-- Drops the unwanted functions with their triggers.
foreach dropped in array unwanted loop
	tables := array(select distinct tgrelid from pg_trigger where tgfoid = dropped order by 1);
	lock_mode := 'access exclusive';
{lock}
	execute format('drop function %s cascade', dropped);
end loop;
