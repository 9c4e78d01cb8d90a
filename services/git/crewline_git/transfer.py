"""TransferService: commits in and out. An upload is on every agent step, so it skips the tables."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass

from crewline.common.v1.identity_pb2 import Caller
from crewline.git.v1 import transfer_pb2 as pb
from crewline_git.repositories.registry import Registry
from crewline_git.store import bundles
from crewline_git.store.names import checked_commit, is_commit, private_ref


@dataclass
class Transfers:
    registry: Registry
    max_upload_bytes: int

    async def upload(
        self, requests: AsyncIterator[pb.UploadRequest], caller: Caller
    ) -> pb.UploadResponse:
        first = await anext(requests)
        commit, ref = checked_commit(first.commit), private_ref(first.keep_as)
        shallow = list(map(checked_commit, first.shallow))

        async def bundle() -> AsyncIterator[bytes]:
            yield first.data
            async for request in requests:
                yield request.data

        bare = await self.registry.shelf.open(caller.scope.project_id)
        await bundles.receive(bare, bundle(), shallow, self.max_upload_bytes)
        await bare.set_ref(ref, commit)
        return pb.UploadResponse()

    async def download(
        self, request: pb.DownloadRequest, caller: Caller
    ) -> AsyncGenerator[pb.DownloadResponse, None]:
        bare, commit = await self.registry.resolve(caller.scope.project_id, request.ref, fresh=True)
        haves = list(filter(None, await bare.find(*filter(is_commit, request.haves))))
        if haves and await bare.within(commit, haves):
            yield pb.DownloadResponse(commit=commit)
            return
        async with aclosing(bundles.send(bare, commit, haves)) as bundle:
            shallow = await bare.boundary(commit)
            yield pb.DownloadResponse(commit=commit, shallow=shallow, data=await anext(bundle))
            async for data in bundle:
                yield pb.DownloadResponse(data=data)

    async def forget(self, request: pb.ForgetRequest, caller: Caller) -> pb.ForgetResponse:
        refs = [private_ref(name.removesuffix("/")) for name in request.names]
        await (await self.registry.shelf.open(caller.scope.project_id)).delete_refs(refs)
        return pb.ForgetResponse()
