"""Getting room from other jobs when too little is free."""
