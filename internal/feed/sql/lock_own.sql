-- Writers lock their table before the outbox, and so does this.
tables := array[to_regclass({schema_text} || '.outbox'), to_regclass({schema_text} || '.datasets')];
lock_mode := 'access exclusive';
{lock}
