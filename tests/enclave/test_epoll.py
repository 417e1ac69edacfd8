from support.differential import cases_of, check_case, runtime_program


@cases_of("epoll.c")
def test_a_registration_lasts_as_natively(case, backend):
    check_case(runtime_program("epoll.c"), case, backend)
