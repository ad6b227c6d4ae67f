def test_commits_are_durable_without_a_write_ahead_log(database):
    synchronous_full = 2
    with database.read() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "truncate"
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == synchronous_full
