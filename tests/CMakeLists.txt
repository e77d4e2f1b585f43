find_package(GTest CONFIG REQUIRED)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
# Tests gain nothing from the optimiser, which would double their compile time.
add_compile_options(-O0)
fleettune_precompile(test_headers <gmock/gmock.h> <nlohmann/json.hpp>)

fleettune_library(test_support support base GTest::gmock nlohmann_json::nlohmann_json)
target_compile_definitions(test_support PUBLIC
  FLEETTUNE_SOURCE_DIR="${PROJECT_SOURCE_DIR}" FLEETTUNE_BINARY_DIR="${PROJECT_BINARY_DIR}")

# A stand-in for NVIDIA's library, in a folder of its own so that LD_LIBRARY_PATH can select it.
add_library(fake_nvml MODULE support/fake_nvml/nvml.cc)
target_link_libraries(fake_nvml PRIVATE nvml_header nlohmann_json::nlohmann_json)
# The reader looks through all of its data, where a sanitizer would put guards.
target_compile_options(fake_nvml PRIVATE -fno-sanitize=all)
set_target_properties(fake_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/fake_nvml)
add_dependencies(test_support fake_nvml)

# fleettune_test(label folder [dependency...]) makes the program <folder with underscores>_test.
# The labels are `unit`, which also runs under the sanitizers, `e2e` and `conformance`.
function(fleettune_test label folder)
  string(REPLACE / _ name ${folder}_test)
  fleettune_program(${name} ${folder} test_support GTest::gmock_main ${ARGN})
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 900
    # The prebuilt Protobuf does not mark its containers' spare room, as our inlined copies expect.
    ENVIRONMENT ASAN_OPTIONS=detect_container_overflow=0)
  if(NOT TARGET ${label}_tests)
    add_custom_target(${label}_tests)
  endif()
  add_dependencies(${label}_tests ${name})
endfunction()

# For a program whose tests mostly wait: this many of them run at once.
function(fleettune_shard name count)
  set_property(TARGET ${name} PROPERTY TEST_LAUNCHER
    ${PROJECT_SOURCE_DIR}/tests/support/in_shards.sh ${count})
endfunction()

fleettune_test(unit base)
fleettune_test(unit agent/gpu agent_gpu)
fleettune_test(unit agent/host agent_host)
fleettune_test(unit agent/watch agent_watch)
fleettune_test(unit agent/core agent_core)
fleettune_test(unit agent/doctor agent_trial demo_model)
add_dependencies(agent_doctor_test fake-llama-server)
fleettune_test(unit engines/preset preset)
fleettune_test(unit engines/catalog engine_catalog)
fleettune_test(unit engines/export preset_export client demo_model nlohmann_json::nlohmann_json)
fleettune_test(unit controller controller_core store)
fleettune_test(unit simulation controller_core store)
fleettune_test(unit views web_views)

fleettune_program(fake-llama-server support/fake_llama_server llama_settings httplib::httplib
  nlohmann_json::nlohmann_json)
fleettune_test(unit engines/client client)
# An engine's tests say themselves how they are built.
file(GLOB engine_tests CONFIGURE_DEPENDS engines/*/tests.cmake)
foreach(list IN LISTS engine_tests)
  include(${list})
endforeach()

fleettune_test(unit services/trust agent_daemon kubernetes)
fleettune_test(e2e e2e/trust link)
add_dependencies(e2e_trust_test programs)

add_executable(fake-device-plugin EXCLUDE_FROM_ALL support/fake_device_plugin/main.cc)
target_link_libraries(fake-device-plugin PRIVATE absl::check gRPC::grpc++ protobuf::libprotobuf)
fleettune_test(e2e e2e/dashboard link http_server client web_views)
add_dependencies(e2e_dashboard_test programs)

fleettune_test(unit services/client services)
fleettune_test(e2e e2e/fleet demo_model)
add_dependencies(e2e_fleet_test programs demo-model fake-llama-server)

fleettune_test(e2e cli demo_model)
add_dependencies(cli_test programs fake-llama-server)

fleettune_test(conformance conformance
  agent_watch
  base
  campaign
  engine_catalog
  store
  llama_server
  staged_peer
)

fleettune_test(unit controller/store postgres)
fleettune_test(unit services/api services)
fleettune_test(e2e services/controller controller_daemon)
add_dependencies(services_controller_test fleettune-controller)

fleettune_test(unit agent/delivery agent_delivery demo_model)
add_dependencies(agent_delivery_test fake-llama-server)
fleettune_shard(agent_delivery_test 4)
add_library(kill_at_step MODULE support/kill_at_step/preload.cc)
target_link_libraries(kill_at_step PRIVATE ${CMAKE_DL_LIBS})
fleettune_test(e2e e2e/delivery services client demo_model)
add_dependencies(e2e_delivery_test programs fake-llama-server kill_at_step)
fleettune_shard(e2e_delivery_test 4)

# Only `./dev fuzz` can link it.
fleettune_program(fuzzer fuzz agent_host packed_compute pki preset_export scheduler web_views
  CURL::libcurl GTest::gmock)
# These are built here, without the rest of their folders, which need gRPC or a long build.
set(fuzzed_sources agent/delivery/unit_text.cc cli/values.cc controller/campaign/spec.cc
  engines/packed/program/completions.cc services/dashboard/request.cc services/filter.cc
  services/http/origin.cc services/kubernetes/api.cc services/page.cc services/request_checks.cc)
list(TRANSFORM fuzzed_sources PREPEND ../)
target_sources(fuzzer PRIVATE ${fuzzed_sources})
set_source_files_properties(${fuzzed_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(fuzzer PRIVATE
  FLEETTUNE_SOURCE_DIR="${PROJECT_SOURCE_DIR}" FLEETTUNE_BINARY_DIR="${PROJECT_BINARY_DIR}")
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
set_target_properties(fuzzer PROPERTIES EXCLUDE_FROM_ALL ON)
